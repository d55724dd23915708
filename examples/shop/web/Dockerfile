FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends python3-psycopg && rm -rf /var/lib/apt/lists
COPY app.py /app.py
USER nobody
STOPSIGNAL SIGINT
CMD ["python3", "-u", "/app.py"]
