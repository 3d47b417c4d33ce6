"""Plan -> partition -> layout -> source -> callable. cpu/ and cuda/ share all but the last two."""
