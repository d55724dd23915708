"""The form that places an order."""

from django import forms


class OrderForm(forms.Form):
    item = forms.CharField(max_length=200)
    attachment = forms.FileField(required=False)
