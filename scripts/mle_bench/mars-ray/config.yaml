# The harness passes kwargs to start.sh as key=value, so any setting of mars-ray can go there.
mars-ray: &agent
  start: mars-ray/start.sh
  dockerfile: mars-ray/Dockerfile
  kwargs_type: omegaconf
  kwargs:
    llm: gemini
    budget.usd: 100
  env_vars:
    TIME_LIMIT_SECS: 86400
    GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}

# Tries the image, with no key and no cost. The offline model is rule-based, not a language model.
mars-ray/offline:
  <<: *agent
  kwargs:
    llm: offline
    budget.nodes: 2
  env_vars:
    TIME_LIMIT_SECS: 1800
