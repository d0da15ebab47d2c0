// Entity tags with a prefix, in the schemes IOB1, IOB2, IOBES and BILOU.
const tags = (() => {
  const { isIob1 } = pageData.taskOptions;
  const hasPrefixes = classNames.some((name) => /^[BI]-./.test(name));
  const getEntityType = (tag = "") => (hasPrefixes ? /^[BIESLU]-(.+)$/.exec(tag)?.[1] : undefined);
  const beginsEntity = (tag) => /^[BSU]-/.test(tag);
  const endsEntity = (tag) => /^[ESLU]-/.test(tag);

  function continuesEntity(previousTag, tag) {
    const type = getEntityType(tag);
    return Boolean(type) && type === getEntityType(previousTag) && !beginsEntity(tag) && !endsEntity(previousTag);
  }

  // The tag among `classNames` for a word of an entity. IOB1 uses B- only to separate two entities of one type.
  function selectTag(type, { isFirst, isLast, previousTag }) {
    const prefixes = [];
    if (isFirst && isLast) prefixes.push("S", "U");
    if (isFirst && (!isIob1 || getEntityType(previousTag) === type)) prefixes.push("B");
    if (!isFirst && isLast) prefixes.push("E", "L");
    prefixes.push(..."IBESLU");
    return prefixes.map((prefix) => `${prefix}-${type}`).find((name) => classNames.includes(name));
  }

  // Entities as `{ type, first, last }`. As in conlleval, a tag that cannot continue an entity begins one.
  function decodeEntities(answer) {
    const entities = [];
    answer.forEach((tag, index) => {
      if (continuesEntity(answer[index - 1], tag)) entities.at(-1).last = index;
      else if (getEntityType(tag)) entities.push({ type: getEntityType(tag), first: index, last: index });
    });
    return entities;
  }

  function encodeEntities(answer, entities) {
    const encoded = [...answer];
    for (const { type, first, last } of entities) {
      for (let index = first; index <= last; index++) {
        encoded[index] = selectTag(type, {
          isFirst: index === first,
          isLast: index === last,
          previousTag: encoded[index - 1],
        });
      }
    }
    return encoded;
  }

  // The model suggests each word's tag separately, so the entities that contain or adjoin a change are encoded again.
  function repairSuggestion(suggested, original) {
    const isChanged = (index) => suggested[index] !== original[index];
    const isAffected = ({ first, last }) =>
      [...suggested.keys()].slice(Math.max(0, first - 1), last + 2).some(isChanged);
    return encodeEntities(suggested, decodeEntities(suggested).filter(isAffected));
  }

  // Tags the words from `first` to `last`. A tag with a prefix is written literally. An entity type makes one entity,
  // and what remains of an entity on either side stays well formed.
  function applyChoice(answer, first, last, { name, isType }) {
    const filled = [...answer].fill(name, first, last + 1);
    if (!isType && getEntityType(name)) return filled;
    const entities = decodeEntities(answer);
    const before = entities.filter((entity) => entity.first < first && entity.last >= first - 1);
    const after = entities.filter((entity) => entity.last > last && entity.first <= last + 1);
    return encodeEntities(filled, [
      ...before.map((entity) => ({ ...entity, last: first - 1 })),
      ...(isType ? [{ type: name, first, last }] : []),
      ...after.map((entity) => ({ ...entity, first: last + 1 })),
    ]);
  }

  const typeChoices = [...new Set(classNames.map(getEntityType).filter(Boolean))].map((name) => ({
    name,
    isType: true,
  }));
  const unprefixedChoices = classNames.filter((name) => !getEntityType(name)).map((name) => ({ name }));
  const prefixedChoices = classNames.filter(getEntityType).map((name) => ({ name }));

  return {
    choices: [...unprefixedChoices, ...typeChoices, ...prefixedChoices],
    primaryChoiceCount: unprefixedChoices.length + typeChoices.length,
    getDisplayName: (tag) => getEntityType(tag) ?? tag,
    continuesSpan: (previousTag, tag) => (getEntityType(tag) ? continuesEntity(previousTag, tag) : tag === previousTag),
    repairSuggestion,
    applyChoice,
  };
})();
