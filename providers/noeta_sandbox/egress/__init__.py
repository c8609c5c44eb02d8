"""`egress=[hosts]`, as far as every engine shares it: the list, and the proxy that holds it."""
