# From the repository's root: docker build -f benchmarks/cluster/Dockerfile -t goccl-bench .
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /goccl ./cmd/goccl

# goccl loads the GPU driver at run time, which needs glibc but no CUDA toolkit.
FROM debian:stable-slim
COPY --from=build /goccl /usr/local/bin/goccl
USER 65534
ENTRYPOINT ["goccl"]
