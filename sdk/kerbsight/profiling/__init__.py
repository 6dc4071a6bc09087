"""`kerbsight profile` and `ks.profile`: measuring a model or a config, and reporting on it."""
