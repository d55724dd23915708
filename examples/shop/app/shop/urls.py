"""The site's addresses."""

from django.urls import path
from orders import views

urlpatterns = [
    path("", views.orders, name="orders"),
    path("uploads/<str:name>", views.attachment, name="attachment"),
    path("up", views.up),
]
