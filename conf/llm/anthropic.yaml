model: anthropic/claude-opus-5-5
key_variable: ANTHROPIC_API_KEY
