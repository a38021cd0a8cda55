# Puts each user's server, with its kernels and terminals, into that user's slice. Add it to jupyterhub_config.py.
c = get_config()  # noqa: F821
c.Spawner.cmd = ["/usr/bin/gpuslice", "login", "--", "jupyterhub-singleuser"]
