"""The search, from preparation to the ending, as plain objects. A backend says where they run.

Read driver.py, search.py and expansion.py in that order.
"""
