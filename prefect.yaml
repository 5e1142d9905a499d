# Deploy from the folder that holds your quorabust.toml and data:  prefect deploy --all
# Runs of one model take turns, whichever deployment or person starts them.
name: quorabust

# The flows come from the installed package, so there is nothing to build or fetch.
build: null
push: null
pull: []

definitions:
  pool: &pool
    name: quorabust
    job_variables:
      # Without this, a worker runs each flow in a new temporary folder.
      working_dir: "{{ $PWD }}"

deployments:
  - name: nightly
    description: Retrain on the labelled rows, and leave the best version awaiting approval.
    entrypoint: quorabust.flows.retrain:retrain
    work_pool: *pool
    parameters:
      sources: ["data/labelled/*.csv"]
      name: default
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit: 1

  - name: every-six-hours
    description: Hold the calibration against recent traffic and its labels, and refit if need be.
    entrypoint: quorabust.flows.refit:check
    work_pool: *pool
    parameters:
      traffic: ["data/traffic/*.csv"]
      name: default
    schedules:
      - cron: "30 */6 * * *"
        timezone: UTC
    concurrency_limit: 1

  - name: recalibrate
    description: Refit a version's map and threshold, with any new labels.
    entrypoint: quorabust.flows.refit:recalibrate
    work_pool: *pool
    concurrency_limit: 1

  - name: promote
    description: Make an approved version live.
    entrypoint: quorabust.flows.release:promote
    work_pool: *pool
    concurrency_limit: 1

  - name: batch-score
    description: Score files with the live version.
    entrypoint: quorabust.flows.release:batch_score
    work_pool: *pool
