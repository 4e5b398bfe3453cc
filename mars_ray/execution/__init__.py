"""Running generated code: the sandbox, its limits and what it leaves behind."""
