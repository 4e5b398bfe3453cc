"""The user's task: reading it, withholding rows from solutions, and scoring them."""
