# For docker-registry, run in a folder of its own. It says which port it has taken.
version: 0.1
storage:
  filesystem:
    rootdirectory: storage
http:
  addr: 127.0.0.1:0
