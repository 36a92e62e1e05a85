# From the repository's root: docker build -f deploy/Dockerfile -t certshift:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/build-static /out

FROM scratch
COPY --from=build /out/certshift /usr/local/bin/certshift
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/certshift"]
