# Its secrets for staging are in ../app.staging.yml.
