"""The `robusttrainer` command's flags. They live outside `hf_robusttrainer`, whose import takes seconds."""
