"""Determines whether an UPDATE, DELETE or MERGE affects every row of a table that it modifies."""

from sqlglot import exp

from mizan.policy.checks.sql.conditions import Target, filters_rows


def changes_every_row(node: exp.Expr) -> bool:
    if isinstance(node, exp.Merge):
        whens = node.find_all(exp.When)
        if any(when.args.get("source") and not when.args.get("condition") for when in whens):
            return True
        condition = node.args.get("on")
    elif isinstance(node, exp.Update | exp.Delete) and not isinstance(node.parent, exp.When):
        where = node.args.get("where")
        condition = where and where.this
    else:
        return False
    base_tables = _get_base_tables(node)
    return not all(
        _is_filtered(name, base_tables, condition)
        for name in _get_modified_names(node, base_tables)
    )


def _get_name(table: exp.Expr) -> str:
    return table.alias_or_name.lower()


def _get_joins(base_table: exp.Expr) -> list[exp.Join]:
    return base_table.args.get("joins") or []


def _get_joined_tables(base_table: exp.Expr) -> list[exp.Expr]:
    return [base_table, *(join.this for join in _get_joins(base_table))]


def _get_base_tables(node: exp.Expr) -> list[exp.Expr]:
    """Return the tables after the verb, FROM and USING. Each node contains its joins."""
    using, source = node.args.get("using"), node.args.get("from_")
    candidates = [
        node.this,
        source and source.this,
        *(using if isinstance(using, list) else [using]),
    ]
    base_tables = [base_table for base_table in candidates if isinstance(base_table, exp.Expr)]
    return base_tables or node.args.get("tables") or []


def _get_modified_names(node: exp.Expr, base_tables: list[exp.Expr]) -> set[str]:
    if not base_tables:
        return {""}
    first = _get_name(base_tables[0])
    if tables := node.args.get("tables"):
        return set(map(_get_name, tables))
    if isinstance(node, exp.Update) and _get_joins(base_tables[0]):
        columns = (assignment.find(exp.Column) for assignment in node.expressions)
        return {column.table.lower() or first for column in columns if column} or {first}
    return set(map(_get_name, _get_joined_tables(base_tables[0])))


def _is_filtered(name: str, base_tables: list[exp.Expr], condition: exp.Expr | None) -> bool:
    tables = [table for base_table in base_tables for table in _get_joined_tables(base_table)]
    target_tables = [table for table in tables if _get_name(table) == name]
    if len(target_tables) < len(base_tables) and not any(table.alias for table in target_tables):
        # T-SQL changes `t` in `UPDATE t ... FROM t AS x JOIN ...` through its alias.
        joined = (
            table
            for base_table in base_tables
            if _get_joins(base_table)
            for table in _get_joined_tables(base_table)
        )
        aliased = [table for table in joined if table.name.lower() == name]
        target_tables += aliased if len(aliased) == 1 else []
    names = {name, *map(_get_name, target_tables)}
    unrelated = set(map(_get_name, tables)) - names - {""}
    target = Target(target_tables[-1].name.lower() if target_tables else name, names, unrelated)
    for base_table in base_tables:
        if not names.isdisjoint(
            map(_get_name, _get_joined_tables(base_table))
        ) and _is_filtered_by_join(base_table, target):
            return True
    return filters_rows(condition, target)


def _is_filtered_by_join(base_table: exp.Expr, target: Target) -> bool:
    """An outer join keeps every row, but relates its tables to `target` for WHERE to filter on."""
    preceding_names = [_get_name(base_table)]
    has_reached_target = preceding_names[0] in target.names
    for join in _get_joins(base_table):
        is_target, join_condition = _get_name(join.this) in target.names, join.args.get("on")
        has_reached_target |= is_target
        preceding_names.append(_get_name(join.this))
        joins_by_name = join.args.get("using") or join.method == "NATURAL"
        if not has_reached_target or not (joins_by_name or filters_rows(join_condition, target)):
            continue
        if join.side not in ("FULL", "RIGHT" if is_target else "LEFT"):
            return True
        target.unrelated.difference_update(preceding_names)
        preceding_names.clear()
    return False
