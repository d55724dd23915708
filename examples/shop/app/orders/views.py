"""The list of orders, their attachments, and the health check."""

from http import HTTPStatus

from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from .forms import OrderForm
from .models import Order, Report


def orders(request: HttpRequest) -> HttpResponse:
    form = OrderForm(request.POST, request.FILES) if request.method == "POST" else OrderForm()
    if form.is_valid():
        Order.objects.create(**form.cleaned_data)
        return HttpResponseRedirect(reverse("orders"), status=HTTPStatus.SEE_OTHER)
    context = {
        "form": form,
        "orders": Order.objects.order_by("id"),
        "report": Report.objects.last(),
    }
    status = HTTPStatus.BAD_REQUEST if form.errors else HTTPStatus.OK
    return render(request, "orders/orders.html", context, status=status)


def attachment(request: HttpRequest, name: str) -> FileResponse:
    order = get_object_or_404(Order, attachment=name)
    # As a download, so that an uploaded page never runs as one of this site's.
    return FileResponse(order.attachment.open("rb"), as_attachment=True)


def up(request: HttpRequest) -> HttpResponse:
    """Leaves the database out, since replacing this app would not fix it."""
    return HttpResponse("up\n")
