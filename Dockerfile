FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package sakia && cp target/release/sakia /sakia

FROM debian:bookworm-slim
# For https JWKS URIs.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /sakia /usr/local/bin/sakia
COPY --chmod=755 deploy/node /usr/local/bin/node
# The user and folder of the reference service's image, so that mounts and security contexts carry over.
RUN useradd --system --uid 901 --user-group --home-dir /app sakia && install -d -o 901 -g 901 /app
USER 901
WORKDIR /app
# The reference service's switch for JSON logs.
ENV NODE_ENV=production
EXPOSE 8080
ENTRYPOINT ["sakia"]
CMD ["start"]
