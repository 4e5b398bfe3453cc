# An OpenAI-compatible server. It is sent no key unless llm.key_variable names one.
model: local  # llama.cpp takes any name; vLLM and Ollama need the name that they serve
api_base: http://127.0.0.1:8080/v1
key_variable: null
