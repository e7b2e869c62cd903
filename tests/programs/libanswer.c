// For dlopener.

int Answer(void) { return 42; }
