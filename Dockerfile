FROM node:26-slim AS build
WORKDIR /app
COPY package.json package-lock.json .npmrc ./
# The prepare script isn't here yet, and no dependency needs its own.
RUN npm ci --ignore-scripts
COPY . .
# npm keeps development packages that are also optional peers, such as TypeScript, unless both are omitted.
RUN npm run build && npm prune --omit=dev --omit=optional

FROM node:26-slim
WORKDIR /app
ENV NODE_ENV=production
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
RUN chmod +x dist/apps/api/src/cli/shop-api.js && ln -s /app/dist/apps/api/src/cli/shop-api.js /usr/local/bin/shop-api
USER node
EXPOSE 3000
HEALTHCHECK --interval=10s --start-period=30s \
  CMD ["node", "-e", "fetch(`http://127.0.0.1:${process.env.PORT || 3000}/health/ready`).then((r) => process.exit(r.ok ? 0 : 1))"]
CMD ["shop-api"]
