# Two images of the server; docs/packaging.md says how to run them.
#
#   docker build -t fuseline .                    # For GPUs. It does not start without one.
#   docker build -t fuseline:cpu --target cpu .   # With the CPU device.

ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl make
WORKDIR /src
# The environment is a layer of its own, which a change to the sources leaves in place.
COPY Makefile environment.yml ./
COPY tools/micromamba tools/
RUN make env
COPY . .
RUN make build && \
    .env/bin/python tools/bundle.py /bundles/gpu build/bin/fuseline-server build/bin/fuseline && \
    .env/bin/python tools/bundle.py --cpu /bundles/cpu build/bin/fuseline-server build/bin/fuseline

FROM ${BASE} AS runtime
# NVIDIA's toolkit mounts the OpenCL driver for the `compute` capability, but not its ICD file.
RUN groupadd --gid 10001 fuseline && \
    useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/cache/fuseline fuseline && \
    install --directory --owner 10001 --group 10001 /var/cache/fuseline && \
    mkdir -p /etc/OpenCL/vendors && \
    echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd
COPY tools/healthcheck /usr/local/bin/fuseline-healthcheck
# Variables, unlike a CMD, stay in force beside the user's own flags. Some Kubernetes hosts mount
# the driver under /usr/local/nvidia.
ENV PATH=/opt/fuseline/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    FUSELINE_LISTEN=0.0.0.0:8001 \
    FUSELINE_METRICS=0.0.0.0:8002 \
    FUSELINE_KERNEL_CACHE=/var/cache/fuseline
USER 10001:10001
VOLUME /var/cache/fuseline
EXPOSE 8001 8002
# Models compile their kernels before the server is ready.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["fuseline-healthcheck"]
ENTRYPOINT ["fuseline-server"]
CMD []

FROM runtime AS cpu
COPY --from=build /bundles/cpu /opt/fuseline
ENV FUSELINE_DEVICES=cpu

FROM runtime AS gpu
COPY --from=build /bundles/gpu /opt/fuseline
ENV FUSELINE_DEVICES=gpu \
    NVIDIA_VISIBLE_DEVICES=all
