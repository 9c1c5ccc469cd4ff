# Scrapes one Sluice cluster. The daemons serve metrics once sluice.toml sets metrics.address, on four ports from
# metrics.port (6821): ctld, dbd, noded and the console. They ask for no password, so choose a private address.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# The dashboard and the alerts need these job names, and a `cluster` label that is ClusterName in lower case.
# For another cluster, add an entry to each static_configs.
scrape_configs:
  - job_name: sluice
    # dbd labels its figures with the cluster that they are about.
    honor_labels: true
    static_configs:
      # List standby controllers too.
      - targets: ["head:6821", "head:6822", "head:6824"]
        labels: { cluster: mycluster }

  # Apart, because a node may be switched off on purpose.
  - job_name: sluice-nodes
    static_configs:
      - targets: ["node1:6823", "node2:6823"]
        labels: { cluster: mycluster }
