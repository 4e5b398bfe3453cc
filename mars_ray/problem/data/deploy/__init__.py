"""Using the answer on new data. best/deploy/ holds a copy of predicting.py, and of all that it imports."""
