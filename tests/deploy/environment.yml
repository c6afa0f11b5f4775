# What checks deploy/. `make test-deploy` installs it into .tools/deploy/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=4
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - etcd=3
  - prometheus=2
  - docker-compose=5
  - bubblewrap
  - go-yq=4
