# A rule-based author, not a language model. It needs no key and no network.
client: mars_ray.offline.OfflineModel
model: the offline rule-based author
key_variable: null
