# From the project's root: docker build -f deploy/Dockerfile -t tidegate .
FROM rust:1.95-bookworm AS build
RUN rustup component add llvm-tools && apt-get update && \
    apt-get install --yes --no-install-recommends redis-server
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    deploy/build && install --strip target/tuned/tidegate /tidegate

# glibc, root certificates and time zones, with no shell or package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /tidegate /usr/local/bin/tidegate
USER 65532:65532
EXPOSE 8080 4290
ENTRYPOINT ["/usr/local/bin/tidegate"]
CMD ["run", "--config", "/etc/tidegate/proxy.yaml"]
