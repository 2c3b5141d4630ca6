services:
  ddlgate:
    build: .
    restart: unless-stopped
    ports:
      # Loopback only, because the API has no authentication.
      - "127.0.0.1:7450:7450"
    volumes:
      - data:/data

volumes:
  data:
