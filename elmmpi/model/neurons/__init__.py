"""How hidden neurons are drawn, and the pilots from which `init: auto` learns that."""
