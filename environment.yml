# Everything that builds, tests and lints Fuseline. `make` installs it into .env/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx=15
  - sysroot_linux-64=2.28
  - cmake=4
  - ninja=1.13
  - ccache=4
  - mold=2
  - pkg-config
  - patchelf
  - clang-tools=22
  - clang-22=22  # The compiler headers that clang-tidy needs.
  # Libraries
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - libonnx=1.22
  - prometheus-cpp=1.3
  - cpp-httplib=0.43
  - re2
  - openssl=3
  - cli11=2
  - hdrhistogram-c=0.11
  - mimalloc=3
  - zlib
  # OpenCL: the loader, the host's drivers, and a CPU device for hosts without a GPU
  - ocl-icd=2.3
  - ocl-icd-system=1
  - clhpp
  - pocl-cpu=7.1
  # Tests and benchmarks
  - gtest=1.17
  - rapidcheck=2023.4.13
  - grpcurl=1.9
  - traefik=3
  - python=3.11
  - numpy=2
  - libblas=*=*openblas
  - clblast=1.5
  - scikit-learn=1
  - pytest
  - pip
  - setuptools>=77
  - onnx=1.22
  - grpcio=1.83
  - tritonclient=2.46
  - ruff=0.16
  - mypy=2
