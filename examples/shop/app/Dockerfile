FROM python:3.13-slim
ENV PYTHONUNBUFFERED=1
WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt
# A new volume gets the owner of this folder.
RUN mkdir -p /data/uploads && chown nobody /data/uploads
COPY . .
USER nobody
CMD ["gunicorn", "--bind", "0.0.0.0:8000", "--no-control-socket", "shop.wsgi"]
