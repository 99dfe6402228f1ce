"""The recommended model beside its peers, on the standard splits of real tables."""
