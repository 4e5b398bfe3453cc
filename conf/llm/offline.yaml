# A rule-based author, not a language model. It needs no key and no network.
client: mars_ray.llm.offline.OfflineModel
model: offline
key_variable: null
