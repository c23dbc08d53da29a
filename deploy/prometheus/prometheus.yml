global: {scrape_interval: 15s, evaluation_interval: 15s}

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tidegate
    static_configs:
      - targets: ["tidegate-1:4290", "tidegate-2:4290"]
