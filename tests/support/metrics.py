"""Reading a server's Prometheus metrics."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
        return response.read().decode()


def samples(server, name):
    families = text_string_to_metric_families(fetch(server.http + "/metrics"))
    return [sample for family in families for sample in family.samples if sample.name == name]


def total(servers, name, **labels):
    """The sum over the servers of the series that have these labels."""
    found = [sample for server in servers for sample in samples(server, name)]
    return sum(sample.value for sample in found if labels.items() <= sample.labels.items())
