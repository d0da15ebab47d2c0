# `mkdocs build --strict` writes the manual and the API reference to out/site. The package is parsed, not imported.
site_name: hf_robusttrainer
site_dir: out/site
theme: readthedocs
use_directory_urls: false

validation:
  links:
    # Pages link to files outside docs/. tests/test_docs.py validates every link.
    not_found: info

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            extensions: [scripts/docstring_types.py]
            docstring_options:
              returns_named_value: false
              returns_multiple_items: false
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
