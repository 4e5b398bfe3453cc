model: gemini/gemini-4-carbon
key_variable: GEMINI_API_KEY
