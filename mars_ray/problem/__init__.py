"""What a search solves: data that the engine scores, or a repository that its own command scores.

The rest of the engine knows either through protocol.py and facts.py. Only sources.py chooses between them.
"""
