# The server for NVIDIA GPUs. The host needs the driver and the NVIDIA Container Toolkit.
#
#   docker build -t fuseline .
#   docker run --gpus all -p 127.0.0.1:8001:8001 -p 127.0.0.1:8002:8002 \
#     -e FUSELINE_ALLOW_UNAUTHENTICATED=1 fuseline

ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl make
WORKDIR /src
# The environment is a layer of its own, which a change to the sources leaves in place.
COPY Makefile environment.yml ./
COPY tools/micromamba tools/
RUN make env
COPY . .
RUN make build && tools/bundle /opt/fuseline build/bin/fuseline-server build/bin/fuseline

FROM ${BASE}
RUN useradd --uid 10001 --home-dir /var/cache/fuseline --create-home fuseline
COPY --from=build /opt/fuseline /opt/fuseline
# The toolkit mounts the OpenCL driver for the `compute` capability, but not its ICD file.
ENV PATH=/opt/fuseline/bin:$PATH \
    OCL_ICD_VENDORS=/opt/fuseline/vendors \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
# Compiled kernels: the server's, and under the same home folder the driver's.
VOLUME /var/cache/fuseline
EXPOSE 8001 8002
ENTRYPOINT ["fuseline-server"]
CMD ["--devices", "gpu", "--listen", "0.0.0.0:8001", "--metrics", "0.0.0.0:8002", \
     "--kernel-cache", "/var/cache/fuseline/kernels"]
