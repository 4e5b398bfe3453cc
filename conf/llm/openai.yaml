model: openai/gpt-6.2-sol
key_variable: OPENAI_API_KEY
