"""What a search solves: data that the engine scores, or a repository that its own command scores."""
