# The bundled example.
data: ${mars_ray:example}
