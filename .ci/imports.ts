// Fails if modules of a crate import each other in a circle. A folder counts as one module beside its siblings, and an
// import counts for the file that defines the name, not for one that passes it on. Unit tests may import anything.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { dirname } from 'node:path';

type Path = string[];
/** `name` is what the import is called where it stands. */
type Import = { path: Path; name: string };
type Module = { file: string; imports: Import[]; exports: Import[] };
/** By path, joined with `::`. The root's is empty. */
type Crate = Map<string, Module>;

const NOT_CODE = /\/\/.*|\/\*[^]*?\*\/|\br(#*)"[^]*?"\1|\bbr(#*)"[^]*?"\2|"(?:\\[^]|[^"\\])*"|'(?:\\.|[^'\\])'/g;
const UNIT_TESTS = /^#\[cfg\(test\)\]\n(?:pub\S* )?mod \w+ \{\n[^]*?^\}/gm;
const USE = /\b(pub(?:\([^)]*\))?\s+)?use\s+([^;]+);/g;
const INLINE_PATH = /\b(?:crate|super)(?:::\w+)+/g;

/** `a::{b, c::{self, d as e}}` as its three imports. */
function flatten(tree: string): Import[] {
  let text = tree.replace(/\s+as\s+/g, '=').replace(/\s/g, '');
  const innermost = /([\w:]*)\{([^{}]*)\}/;
  while (innermost.test(text)) {
    text = text.replace(innermost, (_, prefix: string, list: string) =>
      list.split(',').filter(Boolean).map((item) => prefix + item).join(',')
    );
  }
  return text.split(',').map((item) => {
    const [name, alias] = item.split('=');
    const path = name.replace(/::self$/, '').split('::');
    return { path, name: alias ?? path[path.length - 1] };
  });
}

function readModule(file: string): Module {
  const code = readFileSync(file, 'utf8').replace(NOT_CODE, '').replace(UNIT_TESTS, '');
  const module: Module = { file, imports: [], exports: [] };
  for (const [, visibility, tree] of code.matchAll(USE)) module[visibility ? 'exports' : 'imports'].push(...flatten(tree));
  for (const [path] of code.replace(USE, '').matchAll(INLINE_PATH)) module.imports.push({ path: path.split('::'), name: '' });
  return module;
}

/** The module that defines what `path` names in the module `from`, unless it lies in another crate. */
function resolve(crate: Crate, from: Path, path: Path, depth = 0): Path | undefined {
  let at = from;
  for (const [index, step] of path.entries()) {
    if (step === 'crate') at = [];
    else if (step === 'super') at = at.slice(0, -1);
    else if (crate.has([...at, step].join('::'))) at = [...at, step];
    else if (step !== 'self') {
      if (index === 0) return undefined;
      const module = crate.get(at.join('::'));
      const passedOn = module && [...module.exports, ...module.imports].find(({ name }) => name === step);
      if (!passedOn || depth > 16) return at;
      return resolve(crate, at, [...passedOn.path, ...path.slice(index + 1)], depth + 1);
    }
  }
  return at;
}

/** For each module, the siblings that it imports, with one import that shows it. */
function edgesOf(crate: Crate): Map<string, Map<string, string>> {
  const edges = new Map<string, Map<string, string>>();
  for (const [name, { file, imports }] of crate) {
    const from = name.split('::').filter(Boolean);
    for (const { path } of imports) {
      const to = resolve(crate, from, path);
      if (!to || to.join('::') === name) continue;
      let shared = 0;
      while (shared < from.length && from[shared] === to[shared]) shared++;
      // A folder's own file stands beside its children.
      const sibling = (module: Path) => [...module, 'self'].slice(0, shared + 1).join('::');
      const known = edges.get(sibling(from)) ?? new Map<string, string>();
      edges.set(sibling(from), known.set(sibling(to), `${file} imports ${path.join('::')}`));
    }
  }
  return edges;
}

/** The imports of the shortest way from `start` back to itself. */
function circleThrough(edges: Map<string, Map<string, string>>, start: string): string[] | undefined {
  const ways = new Map<string, string[]>([[start, []]]);
  for (const [module, way] of ways) {
    for (const [next, reason] of edges.get(module) ?? []) {
      if (next === start) return [...way, reason];
      if (!ways.has(next)) ways.set(next, [...way, reason]);
    }
  }
  return undefined;
}

function filesIn(...patterns: string[]): string[] {
  const listed = execFileSync('git', ['ls-files', '--cached', '--others', '--exclude-standard', ...patterns]);
  return listed.toString().split('\n').filter(existsSync);
}

function readCrate(folder: string): Crate {
  const files = filesIn(`${folder}/*.rs`).filter((file) => !/\/(bin|tests)(\/|\.rs$)/.test(file.slice(folder.length)));
  const nameOf = (file: string) =>
    file.slice(folder.length).replace(/^\/(lib|main)\.rs$|(\/mod)?\.rs$/, '').slice(1).replaceAll('/', '::');
  return new Map(files.map((file) => [nameOf(file), readModule(file)]));
}

const folders = filesIn('*/lib.rs', '*/main.rs').map(dirname);
const circles = new Set<string>();
for (const folder of folders) {
  const edges = edgesOf(readCrate(folder));
  for (const module of edges.keys()) {
    const circle = circleThrough(edges, module);
    if (circle) circles.add(circle.sort().join('\n  '));
  }
}
for (const circle of circles) console.error(`A circle:\n  ${circle}`);
console.log(circles.size ? 'Move what these share into a module below them.' : `No circles in ${folders.length} crates.`);
process.exitCode = circles.size || !folders.length ? 1 : 0;
