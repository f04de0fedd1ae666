# Traefik in front of three policy servers. TLS ends here; the replicas check the token.
#   traefik --configfile traefik.yaml        with cert.pem and key.pem beside this file
# It holds both of Traefik's configurations. Traefik rereads the second, and the certificate, when this file is touched.
global: { checkNewVersion: false, sendAnonymousUsage: false }
log: { level: WARN }
providers:
  file: { filename: traefik.yaml, watch: true }
entryPoints:
  playfield:
    address: 127.0.0.1:50443
    transport:
      # A whole stream counts as one request, and by default is cut after 60 s. The replicas end idle streams.
      respondingTimeouts: { readTimeout: 0s, idleTimeout: 300s }
    http2: { maxConcurrentStreams: 1024 }

tls:
  stores:
    default:
      defaultCertificate: { certFile: cert.pem, keyFile: key.pem }
http:
  routers:
    playfield: { rule: "PathPrefix(`/`)", service: replicas, tls: {} }
  services:
    replicas:
      loadBalancer:
        serversTransport: replicas
        healthCheck: { mode: grpc, interval: 500ms, timeout: 1s }
        servers:
          - { url: "h2c://127.0.0.1:50051" }
          - { url: "h2c://127.0.0.1:50052" }
          - { url: "h2c://127.0.0.1:50053" }
  serversTransports:
    replicas:
      forwardingTimeouts: { dialTimeout: 1s }
