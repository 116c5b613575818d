name: cordon

services:
  cordon:
    # A published image, or the one that `docker build -t cordon .` makes.
    image: ${IMAGE:-cordon}
    restart: unless-stopped
    ports:
      - 127.0.0.1:8443:8443
    environment:
      CORDON_SERVER__BASE_URL: https://localhost:8443
    # Cordon takes 90% of this as its budget, which is just over 4 GiB.
    mem_limit: 4608m
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than server.shutdown_secs.
    stop_grace_period: 30s
    volumes:
      - data:/data
      # Not a tmpfs: clamd's gigabytes of working files would count as memory.
      - tmp:/tmp

volumes:
  data:
  tmp:
