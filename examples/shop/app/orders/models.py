"""The shop's tables."""

from django.db import models


class Order(models.Model):
    item = models.CharField(max_length=200)
    attachment = models.FileField(blank=True)
    confirmed_at = models.DateTimeField(null=True)


class Report(models.Model):
    created_at = models.DateTimeField(auto_now_add=True)
    order_count = models.PositiveIntegerField()
