# Three nodes of one broker, for clients on this machine:
#   export KEROLOX_CLUSTER_SECRET=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yml up
#   kerolox send -n '127.0.0.1:11876;127.0.0.1:12876;127.0.0.1:13876' orders "order 42"
#
# For clients in this file's network, take out KEROLOX_ADVERTISE and use node1:9876;node2:9876;node3:9876.
name: kerolox

x-node: &node
  build: ..
  restart: unless-stopped
  # A leader hands over, and then forwards its clients for up to 35 s.
  stop_grace_period: 60s

x-settings: &settings
  KEROLOX_PEERS: 1=node1,2=node2,3=node3
  KEROLOX_CLUSTER_SECRET: ${KEROLOX_CLUSTER_SECRET:?set it to a random text, such as from openssl rand -hex 32}

services:
  node1:
    <<: *node
    environment: {<<: *settings, KEROLOX_NODE_ID: "1", KEROLOX_ADVERTISE: "127.0.0.1:11911"}
    ports: ["127.0.0.1:11876:9876", "127.0.0.1:11911:10911", "127.0.0.1:11081:8081", "127.0.0.1:11880:9880"]
    volumes: ["node1:/var/lib/kerolox"]
  node2:
    <<: *node
    environment: {<<: *settings, KEROLOX_NODE_ID: "2", KEROLOX_ADVERTISE: "127.0.0.1:12911"}
    ports: ["127.0.0.1:12876:9876", "127.0.0.1:12911:10911", "127.0.0.1:12081:8081", "127.0.0.1:12880:9880"]
    volumes: ["node2:/var/lib/kerolox"]
  node3:
    <<: *node
    environment: {<<: *settings, KEROLOX_NODE_ID: "3", KEROLOX_ADVERTISE: "127.0.0.1:13911"}
    ports: ["127.0.0.1:13876:9876", "127.0.0.1:13911:10911", "127.0.0.1:13081:8081", "127.0.0.1:13880:9880"]
    volumes: ["node3:/var/lib/kerolox"]

volumes: {node1: {}, node2: {}, node3: {}}
