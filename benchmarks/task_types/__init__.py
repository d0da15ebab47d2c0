"""Multi-label, token and regression tasks, each under plain `Trainer`, its usual remedy, cleanlab and ours."""
