# The context is the repository's root, since the page imports the connector.
FROM node:24-slim AS build
WORKDIR /src/examples/todo
COPY examples/todo/package.json examples/todo/package-lock.json ./
RUN npm ci --ignore-scripts
COPY connector /src/connector
COPY examples/todo .
RUN npm run build && npm prune --omit=dev

FROM node:24-slim
WORKDIR /app
COPY --from=build /src/examples/todo .
USER node
ENV HOST=0.0.0.0
CMD ["node", "server/main.ts"]
