"""Support vector machines and their least-squares relatives."""
