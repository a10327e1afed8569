"""The declarations that typedcopy ships."""
