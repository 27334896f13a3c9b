# One image for every container of compose.yaml.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS build
COPY . /source
RUN /source/compose/build

FROM ${BASE_IMAGE}
COPY compose/packages /usr/local/share/keelson/
RUN /usr/local/share/keelson/packages \
    busybox-static ca-certificates containerd containernetworking-plugins e2fsprogs iproute2 iptables nftables runc
COPY --from=build /source/compose/programs/ /usr/local/
# A new volume takes its owner from the folder that it covers.
RUN ldconfig && install -d -o 65532 -g 65532 /var/lib/keelson/store
USER 65532:65532
