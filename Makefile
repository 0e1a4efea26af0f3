BIN := .venv/bin
INSTALLED := .venv/.installed

# `make demo ENGINE=spark` runs the demo on Spark, and `make install ENGINE=spark` also installs Java.
ENGINE = $(STRATAGEM_ENGINE)

.PHONY: install java demo test test-slow lint bench constraints

install: $(INSTALLED) $(if $(filter spark,$(ENGINE)),java)

java:
	@sh scripts/java.sh

$(INSTALLED): .python-version pyproject.toml constraints.txt scripts/install.sh scripts/python.sh scripts/system.sh
	@sh scripts/install.sh
	@touch $@

demo: install
	@STRATAGEM_ENGINE=$(ENGINE) $(BIN)/stratagem demo

test: install java
	@sh scripts/test_tools.sh
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: install java
	@sh scripts/test_tools.sh
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# All of them take about an hour. Name some: make bench ONLY="measures.windows stratification"
bench: install java
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

# After a change of dependencies. Versions already pinned stay where they can.
constraints:
	$(BIN)/uv pip compile --quiet --universal --python-version $$(cat .python-version) --extra dev --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml
